# The headline verdicts for another seed, without the trials that decide none of them:
#   ./run verdicts --configfile config/replicate.yaml --config seed=1 results=results/seed1
# Caveats that name a reversing variation are omitted, since the sensitivity runs are disabled.

claims:
  flows: {baselines: []}

sensitivity: {flows: [], selection: []}

suite:
  classification: {methods: [bp, bagging, adaboost, gasen, csen]}
  ncl: {capacity_hidden: [1, 8], capacity_lams: [0, 0.5]}
