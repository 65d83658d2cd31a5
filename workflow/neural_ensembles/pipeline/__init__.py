"""Snakemake plumbing shared by the Snakefile and its scripts, independent of any feature."""
