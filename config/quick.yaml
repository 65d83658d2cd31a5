# Every rule on a small budget, as a smoke test.

results: results/quick
notice: "Quick run on a small budget: these figures are not the reproduction."

flows:
  members: [3]
  hidden: [2, 3]
  trials: 4
  training: {epochs: 128}
  evolution: {generations: 3}
  fitted: {seeds: 2, reading: {generations: 2}}

selection:
  methods: [bp, bagging, adaboost, gasen, csen, greedy, random, exhaustive, forest,
            bagging_holdout, csen_holdout]
  repeats: 3
  protocol: {members: 6, iterations: 40, evaluations: 400}

traffic: {methods: [bp, bagging, csen, selective_classifier], folds: 2, most_rows: 500}

claims:
  flows: {splits: 3, trials: 2, grid: [-4, -1, 0, 0.5, 0.9, 1]}
  stability: {seeds: 5}

sensitivity:
  flows: [exact_gradient]
  selection: [range_scaling, all_rows]
  budget:
    flows: {members: [3], hidden: [2, 3]}
    selection: {repeats: 2}
    claims: {flows: {splits: 2}}

extensions:
  datasets: [canada, iris]
  regions: {splits: 3}
  lams: {splits: 2, generations: 1, trials: 2}
  peer_splits: 2

suite:
  classification: {datasets: [birthwt, ecoli, haberman, Mode, newthyroid, wdbc], repeats: 2}
  conditions:
    datasets: [birthwt, ecoli, Mode, wdbc]
    least_test_rows: 0
    levels: {rows: [50, 100], noise: [0, 0.3], members: [3, 6]}
  regression:
    datasets: [baseball, Boston, HousePrices, qsar_aquatic, Journals, yacht]
    repeats: 1
  flows: {datasets: [austria, canada], repeats: 1}
  own: {repeats: 3}
  estimators: {datasets: [birthwt, haberman], seeds: 2}
  ncl: {trials: 2, most_generations: 1, capacity_hidden: [1, 4]}
