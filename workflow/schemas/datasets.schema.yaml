properties:
  datasets:
    description: Every data set that a run may use, by name. Add your own table with `kind` and `path`.
    type: object
    propertyNames:
      pattern: "^[A-Za-z0-9][A-Za-z0-9_-]*$"
      message: a data set's name may contain only letters, digits, "_" and "-".
    additionalProperties:
      required: [kind]
      dependentRequired:
        files: [digest]
      allOf:
        - oneOf: [{required: [path]}, {required: [digest]}, {required: [generate]}]
          message: needs `path`, the file of your table, under a name that no published set has.
        - if: {required: [path, kind], properties: {kind: {enum: [classification, regression]}}}
          then: {required: [target]}
        - if: {required: [kind], properties: {kind: {const: regression}}}
          then: {required: [path]}
      properties:
        kind:
          description: "`flows`, `classification` or, for your own table, `regression`."
          enum: [flows, classification, regression]
        path:
          description: Your own table, as CSV, TSV, Excel or Parquet.
          type: string
        sheet:
          description: The sheet of your Excel file.
          type: string
        separator:
          description: The field delimiter, or `tab`, if it cannot be detected.
          type: string
        skip_rows:
          description: Line numbers to skip, counted from 1, such as the second row of a header.
          type: [array, integer]
          items: {$ref: count}
          minimum: 1
        missing:
          description: Additional missing-value markers, such as `[ND, -999]`.
          type: [array, string, number]
          items: {type: [string, number]}
        decimal:
          description: The decimal separator, `.` or `,`, if it is ambiguous.
          enum: [".", ","]
        day_first:
          description: Whether 01/02/2024 is in February, if the date order is ambiguous.
          type: boolean
        encoding:
          description: Your file's encoding, such as `cp1250`, if it is detected incorrectly.
          type: string
        target:
          description: The target column of your classification or regression table.
          type: string
        ignore:
          description: Columns of such a table that are not features.
          items: {type: string}
        columns:
          description: Your flow table's name for each of these columns, where it differs.
          properties:
            origin: {description: Name of the origin region., type: string}
            destination: {description: Name of the destination region., type: string}
            origin_size: {description: "Size of the origin, such as its population.", type: string}
            destination_size: {description: Size of the destination., type: string}
            distance: {description: Distance between the two., type: string}
            flow: {description: The observed flow., type: string}
        credit:
          description: Attribution of the data, for the provenance and the report.
          type: string
        caveat:
          description: A limitation of the data, shown with the results.
          type: string
        digest:
          description: SHA-256 of a published set's values, which every source must match.
          type: string
          pattern: "^[0-9a-f]{64}$"
        reader:
          description: The reader in `datasets/readers.py` that parses a published set's files, unless they are plain tables.
          type: string
        files:
          description: A published set's files, by their file names in `mirror`.
          type: object
          additionalProperties:
            required: [urls]
            properties:
              sha256:
                description: The file's checksum. Without one, only its values are checked.
                type: string
                pattern: "^[0-9a-f]{64}$"
              urls:
                description: URLs to try in order, of the file or of a `.zip` that contains it.
                items: {type: string}
        generate:
          description: Generate four two-dimensional clusters instead of reading a file.
          required: [rows, seed]
          properties:
            rows: {description: Number of rows., type: integer, minimum: 40}
            seed: {description: "Seed of the data, independent of the run's seed.", type: integer, minimum: 0}
