properties:
  flows:
    description: Negative correlation learning on origin-destination flows (the first paper).
    properties:
      datasets:
        description: The flow data sets to run. Your own tables are added, unless you set this list.
        $ref: names
      fallback:
        description: Flow data sets that run only if one of `flows.datasets` is unavailable.
        $ref: names
      members:
        description: Ensemble sizes. Each is combined with each value of `flows.hidden`.
        items: {type: integer, minimum: 2, maximum: 64}
        minItems: 1
        uniqueItems: true
      hidden:
        description: Number of hidden units per network.
        items: {$ref: hidden_count}
        minItems: 1
        uniqueItems: true
      lams:
        description: The fixed values of λ.
        $ref: numbers
        minItems: 1
      trials:
        description: Number of random initialisations for each λ.
        $ref: plural_count
      logs:
        description: Log-transform the inputs and the flow before scaling them to [0, 1].
        type: boolean
      tuning_rates:
        description: >-
          Candidate learning rates. Wherever the evolved ensemble, the single network and gradient
          boosting are compared, each is tuned over these on validation rows.
        items: {$ref: positive}
        minItems: 1
        uniqueItems: true
      training:
        description: The online trainer.
        properties:
          epochs:
            description: Number of passes over the training rows.
            $ref: count
          validate_every:
            description: Epochs between validations.
            $ref: count
          rate:
            description: Learning rate.
            $ref: positive
          momentum:
            description: Momentum coefficient.
            $ref: non_negative
            exclusiveMaximum: 1
          initial_weights:
            description: Half-width of the uniform weight initialisation, which is centred on 0.
            $ref: positive
          order: &order
            description: >-
              The order of patterns: `fixed` once for all trials, `shuffled` for each trial and
              epoch, or `drawn` at random, with replacement, for each trial.
            enum: [fixed, shuffled, drawn]
          stopping: &stopping
            description: >-
              `best` trains for all epochs and keeps the weights with the lowest validation error. `first_rise`
              stops when validation error first rises, and keeps those weights.
            enum: [best, first_rise]
      evolution:
        description: The search for λ by IFEP.
        properties:
          population:
            description: Population size. Each parent has two offspring.
            $ref: count
          generations: &generations
            description: Number of generations after the initial population.
            $ref: count
          step:
            description: Initial mutation step size.
            $ref: positive
          min_step:
            description: Lower bound on the step sizes.
            $ref: positive
          highest:
            description: Upper bound on λ, or `null` for no bound.
            type: [number, "null"]
          fresh_weights: &fresh_weights
            description: Draw new initial weights for each λ, instead of using common random numbers.
            type: boolean
          fitness:
            description: The rows whose mean ARV is the fitness of a λ.
            enum: [train, validation]
      fitted:
        description: >-
          The paper's whole experiment on Austria again, under a reading that was fitted to its
          tables (`docs/methods.md`). Its search for λ has no bound.
        properties:
          seeds:
            description: Number of repetitions on the same split. 0 disables the experiment.
            type: integer
            minimum: 0
          seeds_per_job:
            description: Number of seeds per job. Results do not depend on it.
            $ref: count
          reading:
            description: Its overrides of the settings above.
            properties:
              order: *order
              stopping: *stopping
              lam_scale:
                description: Multiplies every λ.
                $ref: positive
              fresh_weights: *fresh_weights
              generations: *generations
              grid:
                description: Additional fixed values of λ, which show the shape of the fitness.
                $ref: numbers
