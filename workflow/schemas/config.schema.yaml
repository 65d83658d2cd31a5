properties:
  results:
    description: Output directory for all results and logs.
    type: string
    pattern: "^[^{}]+$"
    message: must be the name of a directory, without braces.
  seed:
    description: Random seed, from which all other seeds are derived.
    type: integer
    minimum: 0
    maximum: 4294967295
  mirror:
    description: Directory of data files with their publishers' file names, searched before any download.
    type: [string, "null"]
  offline:
    description: Disable network access, and read data from `mirror` or the bundled copies.
    type: boolean
  notice:
    description: A warning to include in the run's outputs, such as that they are not the reproduction.
    type: [string, "null"]
