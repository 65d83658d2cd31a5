# A budget for a cluster, in small jobs: longer searches for λ, every control method, and every
# variation on all six architectures.

flows:
  evolution: {generations: 20}
  fitted: {seeds: 20, seeds_per_job: 1, reading: {generations: 20}}

selection:
  methods: [bp, bagging, adaboost, gasen, csen, greedy, random, exhaustive, forest,
            bagging_holdout, gasen_holdout, csen_holdout, greedy_holdout, random_holdout,
            exhaustive_holdout]
  repeats: 400
  control_repeats: 400
  repeats_per_job: 20

traffic: {folds: 5, repeats: 20}

claims:
  flows:
    splits_per_job: 1
    trials: 32
    grid_trials: 8
    evolve_trials: 32
    most_generations: 20
  stability: {seeds: 100, seeds_per_job: 5}

sensitivity:
  flows: [fitted_reading, raw_flows, exact_gradient, lambda_above_1, short_training, long_training,
          unbounded_search, validation_fitness]
  selection: [literal_figure_2, range_scaling, more_patience, holdout_selection, twins_together,
              all_rows]
  budget:
    flows:
      members: [3, 4]
      hidden: [2, 3, 4]
      evolution: {generations: 20}
    selection: {repeats: 100, repeats_per_job: 10}
    claims:
      flows: {splits_per_job: 1, trials: 8, grid_trials: 8, evolve: null, evolve_trials: 8}

extensions:
  lams: {splits: 30, generations: 40, trials: 8}
  thresholds: [0, 0.125, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 8]
  pool_splits: 100
  peer_splits: 30

suite:
  classification: {repeats: 30, most_rows: null, tables_per_job: 1}
  conditions:
    repeats: 10
    least_test_rows: 3000
    most_rows: null
    tables_per_job: 1
    levels: {rows: [100, 200, 400, 800, 1600, 3200], members: [5, 10, 20, 60, 200]}
  regression: {repeats: 10, most_rows: null, tables_per_job: 1}
  flows: {repeats: 10, tables_per_job: 1}
  own: {most_rows: null}
  estimators: {datasets: null, seeds: 5}
  ncl:
    trials: 8
    evolve_trials: 4
    most_generations: 10
    capacity_hidden: [1, 2, 4, 8, 16]
    most_training_rows: null
    most_updates: null
