# Studies of your own tables. With `data`, `model` or an entry in `studies`, the papers do not run.

data: null
target: null
predict: null
model: null
name: null
task: null
ignore: []
group: null
time: null
series: []
weight: null
exposure: null
monotonic_cst: {}
by: []
text: []
sheet: null
predict_sheet: null
separator: null
missing: []
decimal: null
day_first: null
encoding: null
skip_rows: []
predict_skip_rows: []
min_rows: null
loss: null
quantile: null
positive: null
miss_cost: null
false_alarm_cost: null
act_on: null
unlike_rows: null
reasons: null
onnx: null
columns: {}
regions: null
costs: []
totals: null
scenario: null
keep: null

studies: {}

study:
  test_share: 0.2
  folds: 5
  repeats: 1
  rows: 5000
  methods: [ncl]
  lams: []
  coverage: null
  jobs: 1
  networks: {hidden: null, epochs: null}
