properties:
  traffic:
    description: Network traffic classification, tested on held-out connections.
    properties:
      datasets:
        description: "`[tor]`, or `[]` to disable the experiment."
        items: {enum: [tor]}
        uniqueItems: true
      methods:
        description: Any that `selection.methods` takes, the two classifier estimators and `gradient_boosting`. Your own are added.
        $ref: names
        minItems: 1
      folds:
        description: Number of folds, grouped by connection. The random split tests on the rows of one such fold.
        $ref: plural_count
      repeats:
        description: Number of repetitions of both splits.
        $ref: count
      most_rows:
        description: The table is subsampled to this many rows; `null` for no limit.
        type: [integer, "null"]
        minimum: 100
