properties:
  suite:
    description: Both papers' methods on many real tables, which the extra `suite` installs.
    properties:
      classification:
        description: The second paper's methods, under `selection.protocol`, with duplicate rows kept together.
        properties:
          datasets: &datasets
            description: The [suite's tables](../docs/data.md#the-suite) to run; by default, all of this kind whose rows are independent.
            $ref: names
            type: [array, "null"]
          methods:
            description: Any that `selection.methods` takes. Your own are added.
            $ref: names
            minItems: 1
          repeats: &repeats
            description: Number of splits of each table.
            $ref: count
          most_rows: &most_rows
            description: A larger table is subsampled to this many rows; `null` for no limit.
            type: [integer, "null"]
            minimum: 100
          tables_per_job: &tables_per_job
            description: Number of tables per job. Results do not depend on it.
            $ref: count
      conditions:
        description: When selection helps, on the classification tables, with one factor changed at a time.
        properties:
          datasets: *datasets
          methods:
            description: The selection methods to compare with the whole pool. Your own functions are added.
            $ref: names
            minItems: 1
          repeats: *repeats
          most_rows: *most_rows
          tables_per_job: *tables_per_job
          least_test_rows:
            description: Minimum total number of test rows. A small table gets additional splits to reach it.
            type: integer
            minimum: 0
          levels:
            description: The values that each factor takes.
            properties:
              usual_rows:
                description: Maximum number of training rows while another factor varies.
                type: integer
                minimum: 40
              rows:
                description: Numbers of training rows, on the tables that have enough for the largest.
                items: {type: integer, minimum: 40}
                uniqueItems: true
              noise:
                description: Label noise rates in the training rows.
                items: {type: number, minimum: 0, maximum: 1}
                uniqueItems: true
              members:
                description: Sizes of the pool.
                items: {type: integer, minimum: 2, maximum: 1000}
                uniqueItems: true
              pool:
                description: "[Kinds of pool](../docs/methods.md#when-selection-helps)."
                items:
                  enum: [same_rows, bootstraps, one_unit, subspaces, unlike_networks, unlike_models]
                uniqueItems: true
      regression:
        description: The first paper's methods on regression tables, with duplicate rows kept together.
        properties:
          datasets: *datasets
          repeats: *repeats
          most_rows: *most_rows
          tables_per_job: *tables_per_job
      flows:
        description: The first paper's methods on flow tables, with a pair and its reverse kept together.
        properties:
          datasets:
            description: The flow data sets to run. One that is unavailable is reported and skipped.
            $ref: names
          repeats: *repeats
          tables_per_job: *tables_per_job
      own:
        description: The first paper's methods on your own tables of the kind `regression`.
        properties:
          repeats:
            description: Number of splits of each table.
            $ref: plural_count
          most_rows: *most_rows
          tables_per_job: *tables_per_job
      estimators:
        description: "`NCLRegressor` and `NCLClassifier` at their default λ and at 0, from several seeds."
        properties:
          datasets:
            description: The suite's tables to run, of either kind; `null` for all. Fewer than two run nothing.
            $ref: names
            type: [array, "null"]
          seeds:
            description: Number of fits for each λ, on one split of each table.
            $ref: plural_count
      ncl:
        description: >-
          What `regression`, `flows` and `own` train on each split, with `flows.lams`, `flows.training`,
          `flows.evolution` and `flows.tuning_rates`.
        properties:
          members:
            description: Number of networks per ensemble.
            $ref: plural_count
            maximum: 64
          hidden:
            description: Number of hidden units per network.
            $ref: hidden_count
          grid:
            description: Fixed values of λ in addition to `flows.lams`.
            $ref: numbers
          trials:
            description: Number of initialisations for each method. Their errors are averaged.
            $ref: count
          evolve_trials:
            description: Number of initialisations per fitness evaluation in the search for λ.
            $ref: count
          most_generations:
            description: Upper limit on `flows.evolution.generations` in that search.
            $ref: count
          capacity_hidden:
            description: Numbers of hidden units for which the gain from λ is measured.
            items: {$ref: hidden_count}
            minItems: 1
            uniqueItems: true
          capacity_lams:
            description: The values of λ in that experiment. Each is compared with 0.
            items: {type: number}
            contains: {const: 0}
            minItems: 2
            uniqueItems: true
            message: must be a list of different numbers, 0 and at least one more.
          most_training_rows:
            description: >-
              Training takes at most this many rows, validation half as many, and the test the
              rest. `null` keeps the fractions at a half, a quarter and a quarter.
            type: [integer, "null"]
            minimum: 20
          most_updates:
            description: >-
              Epochs are reduced so that training rows × (inputs + 2) × epochs stays within this, but
              not below two validations. `null` trains for all of `flows.training.epochs`.
            type: [integer, "null"]
            minimum: 1
