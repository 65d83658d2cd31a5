# The defaults. README.md in this directory describes every setting.
# Override them with --configfile FILE or --config KEY=VALUE.

results: results
seed: 0
mirror: null
offline: false
notice: null
methods: {}
reference: bagging

flows:
  datasets: [austria]
  fallback: [canada]
  members: [3, 4]
  hidden: [2, 3, 4]
  lams: [0, 0.5, 1]
  trials: 30
  logs: true
  tuning_rates: [0.03, 0.1, 0.3]
  training:
    epochs: 2048
    validate_every: 64
    rate: 0.1
    momentum: 0.8
    initial_weights: 0.5
    order: fixed
    stopping: best
  evolution:
    population: 4
    generations: 5
    step: 3
    min_step: 0.001
    highest: 1
    fitness: train
    fresh_weights: false
  fitted:
    seeds: 3
    seeds_per_job: 3
    reading:
      order: drawn
      stopping: first_rise
      lam_scale: 1.05
      fresh_weights: true
      generations: 8
      grid: []

selection:
  datasets: [iris, wine, cancer, glass, simpleclass, thyroid, crab, ovarian]
  methods: [bp, bagging, adaboost, gasen, csen]
  repeats: 100
  control_repeats: 8
  repeats_per_job: 100
  protocol:
    test_share: 0.2
    twins_together: false
    scaling: standard
    hidden: 10
    iterations: 1000
    patience: 6
    stopping_share: 0.15
    members: 20
    bootstrap: true
    holdout_share: 0.25
    evaluations: 8000
    threshold: null
    normalise: true
    nests: 25
    pa: 0.25
    step: 0.01

traffic:
  datasets: [tor]
  methods: [bp, bagging, adaboost, gasen, csen, ncl_classifier, selective_classifier,
            gradient_boosting]
  folds: 4
  repeats: 1
  most_rows: null

claims:
  flows:
    splits: 20
    splits_per_job: 5
    trials: 5
    lam_scale: 1
    grid: [-16, -8, -4, -2, -1, -0.5, -0.25, 0, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 1, 1.05]
    grid_trials: 2
    evolve: null
    evolve_trials: 2
    most_generations: 3
    baselines: [gravity, poisson, boosting]
  stability:
    seeds: 50
    seeds_per_job: 50
  selection_rows: training
  scored_rows: test

sensitivity:
  flows: [exact_gradient, unbounded_search, raw_flows, fitted_reading, short_training]
  selection: [literal_figure_2, range_scaling, more_patience, holdout_selection, all_rows]
  budget:
    flows:
      members: [3]
      hidden: [2, 3]
      evolution: {generations: 2}
    selection:
      methods: [bp, bagging, adaboost, gasen, csen]
      repeats: 20
    claims:
      flows:
        splits: 20
        splits_per_job: 20
        trials: 2
        grid: [-4, -1, 0, 0.5, 1]
        evolve: [3x2]
        evolve_trials: 2
        baselines: []
  variations:
    fitted_reading:
      change: The reading fitted to the paper's tables
      flows:
        training: {order: drawn, stopping: first_rise}
        evolution: {highest: null, fresh_weights: true}
      claims: {flows: {lam_scale: 1.05}}
    unbounded_search:
      change: A search for λ without an upper bound
      literal: true
      flows: {evolution: {highest: null}}
    raw_flows:
      change: Training without logarithms
      literal: true
      flows: {logs: false}
    exact_gradient:
      change: The exact derivative of equation 3
      literal: true
      claims: {flows: {lam_scale: exact}}
    lambda_above_1:
      change: Every λ 5% larger, so that λ = 1 trains as 1.05
      claims: {flows: {lam_scale: 1.05}}
    short_training:
      change: Training for 128 epochs
      flows: {training: {epochs: 128}}
    long_training:
      change: Training for 4,096 epochs
      flows: {training: {epochs: 4096}}
    validation_fitness:
      change: λ evolved and chosen on validation rows
      flows: {evolution: {fitness: validation}}
    range_scaling:
      change: Inputs mapped to [-1, 1], as MATLAB does
      selection: {protocol: {scaling: range}}
    more_patience:
      change: Training stops after 24 validation failures
      selection: {protocol: {patience: 24}}
    holdout_selection:
      change: Members selected on rows that the pool never saw
      selection: {methods: [bagging_holdout, gasen_holdout, csen_holdout]}
      claims: {selection_rows: holdout}
    literal_figure_2:
      change: Figure 2 without bootstraps or normalised weights
      literal: true
      selection: {methods: [gasen, csen], protocol: {bootstrap: false, normalise: false}}
    twins_together:
      change: Duplicate rows kept on one side of the split
      selection: {protocol: {twins_together: true}}
    all_rows:
      change: Errors scored on all rows, training rows too
      claims: {scored_rows: all}
