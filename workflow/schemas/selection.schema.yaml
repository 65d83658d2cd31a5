properties:
  selection:
    description: Ensemble selection on classification tables (the second paper).
    if:
      properties:
        methods: {type: array, contains: {enum: [exhaustive, exhaustive_holdout]}}
    then:
      properties:
        protocol:
          properties:
            members:
              maximum: 24
              message: >-
                exhaustive search takes at most 24 members. Use fewer, or take `exhaustive` and
                `exhaustive_holdout` out of selection.methods.
    properties:
      datasets:
        description: The classification data sets to run. Your own tables are added, unless you set this list.
        items:
          type: string
          allOf:
            - not: {const: tor}
              message: tor's rows must be split by connection, as under `traffic`.
        uniqueItems: true
      methods:
        description: The methods to compare. Those ending in `_holdout` select on rows held out from the pool's training.
        $ref: names
        minItems: 1
      repeats:
        description: Number of stratified splits for the paper's five methods, and for your own.
        $ref: plural_count
      control_repeats:
        description: The other methods, which cost more, run on at most this many of those splits.
        $ref: plural_count
      repeats_per_job:
        description: Number of splits per job. Results do not depend on it.
        $ref: count
      protocol:
        description: How rows are split, networks trained and members selected.
        properties:
          test_share:
            description: Fraction of the rows in the test set.
            $ref: fraction
          twins_together:
            description: Keep rows with duplicate features on the same side of the split.
            type: boolean
          scaling:
            description: Inputs are standardised (`standard`) or mapped to [-1, 1] (`range`).
            enum: [standard, range]
          hidden:
            description: Number of tanh units per network.
            $ref: count
            maximum: 1024
          iterations:
            description: Maximum number of iterations of scaled conjugate gradient.
            $ref: count
          patience:
            description: Early-stopping patience, in steps without a lower validation loss.
            $ref: count
          stopping_share:
            description: Validation fraction for early stopping, for a network trained without a bootstrap.
            $ref: fraction
          members:
            description: Pool size, and number of AdaBoost rounds.
            $ref: plural_count
            maximum: 1000
          bootstrap:
            description: Train the pool, and score its subsets, on bootstrap samples of the training rows.
            type: boolean
          holdout_share:
            description: Fraction of the training rows on which the `_holdout` methods select.
            $ref: fraction
          evaluations:
            description: Budget of fitness evaluations of a cuckoo, genetic or random search.
            type: integer
            minimum: 80
          threshold:
            description: Minimum weight of a selected member; by default, one over the number of members.
            type: [number, "null"]
            minimum: 0
            maximum: 1
          normalise:
            description: Scale the evolved weights to sum to 1 before the threshold applies.
            type: boolean
          nests:
            description: CSEN's population size. It may not exceed `evaluations`.
            $ref: plural_count
          pa:
            description: >-
              CSEN's discovery probability: the chance that a weight stays unchanged in a step
              along the difference of two nests.
            $ref: non_negative
            maximum: 1
          step:
            description: The scale of CSEN's Lévy flights, α in the paper's equation 1.
            $ref: positive
