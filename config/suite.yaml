# Defaults of the suite: both papers' methods on many real tables. README.md explains each setting.

suite:
  classification:
    datasets: null
    methods: [bp, bagging, adaboost, gasen, csen, greedy, random]
    repeats: 12
    most_rows: 3000
    tables_per_job: 16
  conditions:
    datasets: null
    methods: [csen, greedy, csen_holdout]
    repeats: 1
    least_test_rows: 200
    most_rows: 3000
    tables_per_job: 21
    levels:
      usual_rows: 500
      rows: [100, 400, 1600]
      noise: [0, 0.15, 0.3]
      members: [5, 20, 60]
      pool: [same_rows, bootstraps, one_unit, subspaces, unlike_networks, unlike_models]
  regression:
    datasets: null
    repeats: 3
    most_rows: 3000
    tables_per_job: 10
  flows:
    datasets: [austria, canada, trade, kansas, herault, paris, us_migration, korea, swiss, leeds]
    repeats: 3
    tables_per_job: 10
  own:
    repeats: 20
    most_rows: 3000
    tables_per_job: 1
  estimators:
    datasets: [autoMPG6, baseball, biomass, qsar_aquatic, crx, ionosphere, saheart, vehicle]
    seeds: 3
  ncl:
    members: 4
    hidden: 4
    grid: [-4, -1, 0.75, 0.9]
    trials: 4
    evolve_trials: 2
    most_generations: 3
    capacity_hidden: [1, 2, 4, 8]
    capacity_lams: [0, 0.5, 0.9, 1]
    most_training_rows: 500
    most_updates: 2900000
