# Snakemake skips this file when another workflow imports this one with a config of its own.
# That workflow's keys are then ignored. Otherwise an unknown key is an error.
standalone: true
