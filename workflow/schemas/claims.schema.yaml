properties:
  claims:
    description: Additional trials for the verdicts, and how trials are analysed (`docs/verdicts.md`).
    properties:
      flows:
        description: The first paper's experiments over many splits, with the settings under `flows`.
        properties:
          splits:
            description: Number of random splits of each flow table.
            $ref: plural_count
          splits_per_job:
            description: Number of splits per job. Results do not depend on it.
            $ref: count
          trials:
            description: Number of initialisations on each split for a fixed, published or evolved λ.
            $ref: plural_count
          lam_scale:
            description: >-
              Multiplies every λ in these trials. `exact` is 2(1 - 1/members), which results from
              differentiating the paper's equation 3.
            type: [number, string]
            exclusiveMinimum: 0
            pattern: ^exact$
            message: must be a positive number or `exact`.
          grid:
            description: The fine grid of λ.
            $ref: numbers
          grid_trials:
            description: Number of initialisations for each λ of the grid.
            $ref: plural_count
          evolve:
            description: >-
              Architectures, as members x hidden units, whose λ is evolved inside every split and
              that are compared with a single network with as many weights. By default, all of those under `flows`.
            type: [array, "null"]
            items:
              type: string
              pattern: ^[1-9]\d*x[1-9]\d*$
              message: must be like 4x3, for 4 networks of 3 hidden units.
            uniqueItems: true
          evolve_trials:
            description: Number of initialisations per fitness evaluation in that search.
            $ref: count
          most_generations:
            description: Upper limit on `flows.evolution.generations` in that search.
            $ref: count
          baselines:
            description: Log-linear gravity, Poisson gravity and gradient boosting.
            items: {enum: [gravity, poisson, boosting]}
            uniqueItems: true
      stability:
        description: The second paper's methods, retrained from several seeds on one split.
        properties:
          seeds:
            description: Number of seeds.
            type: integer
            minimum: 5
          seeds_per_job:
            description: Number of seeds per job. Results do not depend on it.
            $ref: count
      selection_rows:
        description: Evaluate Bagging, GASEN and CSEN as published (`training`), or their `holdout` variants.
        enum: [training, holdout]
      scored_rows:
        description: Score classifiers on `test` rows, or on `all` rows, which is optimistically biased.
        enum: [test, all]
