properties:
  extensions:
    description: Experiments that the papers propose as future work, with the same splits and protocols.
    properties:
      datasets:
        description: A subset of the run's data sets, or `null` for all of them.
        $ref: names
        type: [array, "null"]
      regions:
        description: The region-aware flow model.
        properties:
          splits:
            description: Number of splits of each kind, random and paired.
            $ref: plural_count
          model:
            description: Its hyperparameters, as in `FlowRegressor`.
            properties:
              members:
                description: Number of networks that are trained jointly.
                $ref: count
              hidden:
                description: Number of hidden units per network.
                $ref: count
              lam:
                description: The penalty λ.
                type: number
                maximum: 1
              folds:
                description: Number of ensembles to average. Each holds out a different fold.
                $ref: plural_count
              epochs:
                description: Iterations of scaled conjugate gradient.
                $ref: count
              weight_decay:
                description: L2 penalty, relative to the loss summed over rows.
                $ref: non_negative
      lams:
        description: λ schedules and pairwise λ, trained as in `flows.training`.
        properties:
          splits:
            description: Number of random splits.
            $ref: plural_count
          hidden:
            description: Number of hidden units per network in the homogeneous ensemble.
            $ref: hidden_count
          mixed_hidden:
            description: Hidden units of each member of the heterogeneous ensemble. Both ensembles have this many members.
            items: {$ref: hidden_count}
            minItems: 2
            maxItems: 64
          fixed:
            description: Fixed values of λ to compare with.
            items: {type: number, maximum: 1}
            uniqueItems: true
          rising_from:
            description: Initial values of the schedules that increase λ linearly to 1.
            items: {type: number, maximum: 1}
            uniqueItems: true
          steering_step:
            description: Step size of the adaptive schedule at each validation.
            $ref: positive
          generations:
            description: Number of generations of each IFEP search.
            $ref: count
          trials:
            description: Number of random initialisations for each λ.
            $ref: count
      thresholds:
        description: CSEN's thresholds, as multiples of 1 / members. The paper's, 1, is always run.
        items: {$ref: non_negative}
        uniqueItems: true
      pool_splits:
        description: The threshold and the NCL classifier are evaluated on at most this many of `selection.repeats`.
        $ref: plural_count
      peer_splits:
        description: Number of splits that also evaluate scikit-learn's bagged networks, which are slow.
        type: integer
        minimum: 0
        allOf: [{not: {const: 1}, message: must be 0 or at least 2; one split gives no confidence interval.}]
      ncl:
        description: The NCL classifier, the same on every set. It has as many members as CSEN's pool.
        properties:
          hidden:
            description: Units in each hidden layer.
            items: {$ref: count}
            minItems: 1
          activation:
            description: Activation function of the hidden units.
            enum: [relu, silu, tanh, logistic]
          bins:
            description: Number of quantile bins in each input's piecewise-linear embedding.
            type: integer
            minimum: 0
          lam:
            description: The penalty λ.
            type: number
            maximum: 1
          adam:
            description: The Adam optimiser. It uses every training row, without early stopping.
            properties:
              epochs:
                description: Number of passes over the training rows.
                $ref: count
              min_steps:
                description: Minimum number of steps, whatever the row count.
                $ref: count
              max_steps:
                description: Maximum number of steps, whatever the row count.
                $ref: count
              batch:
                description: Batch size. It is increased for large tables.
                $ref: count
              rate:
                description: Peak learning rate.
                $ref: positive
              decay:
                description: Weight decay.
                $ref: non_negative
              scale_rate:
                description: Learning rate of each input's scale, as a multiple of `rate`.
                $ref: non_negative
              scale_decay:
                description: Weight decay of each input's scale.
                $ref: non_negative
              window:
                description: Final fraction of the steps over which weights are averaged.
                $ref: positive
                maximum: 1
