include: "workflow/Snakefile"


# Snakemake ignores the default target of an included file.
use rule all as default with:
    """Build every result, as `all` does."""
    default_target: True
    localrule: True
