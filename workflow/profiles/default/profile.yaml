# Snakemake applies this profile automatically to the Snakefile beside `profiles/`.

# Not `code`: it compares a script's modification time, which a reinstall changes. Signatures cover the code.
rerun-triggers: [mtime, input, params, software-env]
rerun-incomplete: true
