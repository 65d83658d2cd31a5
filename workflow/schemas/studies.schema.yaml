$defs:
  text: &text
    type: [string, "null"]
    minLength: 1
    message: must be one name. Quote a name with ":", "#" or brackets in a config file.
  name: &name
    pattern: "^\\w[\\w.-]*$"
    message: a study's name may contain only letters, digits, "_", "-" and ".".
  options: &options
    data:
      <<: *text
      description: A table of your own to study, instead of running the papers. See `docs/studies.md`.
    target:
      <<: *text
      description: The column to predict.
    predict:
      <<: *text
      description: A table of new rows to predict. Changing it retrains nothing.
    model:
      <<: *text
      description: A saved model to `predict` with, instead of `data`.
    task:
      description: "`regression`, `classification` or `flows`. By default, one of the first two is inferred from the target."
      type: [string, "null"]
      enum: [regression, classification, flows, null]
      message: must be "regression", "classification" or "flows".
    columns:
      description: "For `flows`: your name for any role, such as `{origin: Home, size: Jobs}`. See `docs/flows.md`."
      type: object
      additionalProperties: {type: string}
    regions:
      <<: *text
      description: "For `flows`: a table with a row for each region, and its size, coordinates or other attributes."
    costs:
      description: "For `flows`: columns in which the predicted flow is monotonically non-increasing. By default they are inferred."
      items: {type: string}
    totals:
      <<: *text
      description: "For `flows`: a table of regions with `origin_total`, `destination_total` or both, to which the filled table is balanced."
    scenario:
      <<: *text
      description: "For `flows`: a table of pairs or of regions with new distances, costs or sizes, whose effect goes to `scenario.csv`. Changing it retrains nothing."
    keep:
      description: "For `scenario`: preserve each region's total by `origin`, `destination` or `both`. By default totals may change."
      type: [string, "null"]
      enum: [origin, destination, both, null]
      message: must be "origin", "destination" or "both".
    ignore:
      description: Columns to exclude from the features.
      items: {type: string}
    group:
      <<: *text
      description: A group column, such as a patient ID. No split separates a group's rows.
    time:
      <<: *text
      description: A column of dates or numbers. Every split trains on earlier rows than it scores.
    series:
      description: With `time`, the columns that identify a time series. By default they are inferred.
      items: {type: string}
    weight:
      <<: *text
      description: A column of sample weights, which no model reads as a feature.
    exposure:
      <<: *text
      description: A column to which the prediction is proportional, such as a policy's duration.
    monotonic_cst:
      description: "Columns with which the prediction never falls (1) or never rises (-1), such as `{income: -1}`."
      type: object
      additionalProperties: {type: integer, enum: [-1, 0, 1]}
    by:
      description: Columns in whose groups the test rows are also scored. They may be in `ignore`.
      items: {type: string}
    text:
      description: Columns to read as categorical whatever their values, such as postcodes.
      items: {type: string}
    sheet:
      <<: *text
      description: The sheet of `data`, if it is a workbook.
    predict_sheet:
      <<: *text
      description: The sheet of `predict`, if it is a workbook.
    separator:
      description: The field delimiter of text files, if it cannot be detected.
      type: [string, "null"]
      minLength: 1
    missing:
      description: Additional missing-value markers, such as `-999`.
      items: {type: string}
    decimal:
      description: The decimal separator, `.` or `,`, if it is ambiguous.
      type: [string, "null"]
      enum: [".", ",", null]
    day_first:
      description: Whether 01/02/2024 is in February, if the date order is ambiguous.
      type: [boolean, "null"]
    encoding:
      <<: *text
      description: The files' encoding, such as `cp1250`, if it is detected incorrectly.
    skip_rows:
      <<: &line_numbers
        items: {type: integer, minimum: 1}
      description: Line numbers of `data` to skip, counted from 1, such as the second row of a header.
    predict_skip_rows:
      <<: *line_numbers
      description: Line numbers of `predict` to skip.
    min_rows:
      description: The minimum number of training rows behind any level, word or target mean that the saved model stores. By default 3.
      type: [integer, "null"]
      minimum: 1
    loss:
      description: "The regression loss: `squared_error`, `absolute_error`, `poisson`, `gamma`, `tweedie` or `quantile`. By default those that suit the target are tried."
      type: [string, "null"]
      enum: [squared_error, absolute_error, poisson, gamma, tweedie, quantile, null]
    quantile:
      <<: &share
        type: [number, "null"]
        exclusiveMinimum: 0
        exclusiveMaximum: 1
        message: must be a fraction between 0 and 1, such as 0.1.
      description: The quantile to predict, such as 0.9, instead of the mean.
    positive:
      <<: *text
      description: The positive class. With two classes, by default the minority class.
    miss_cost:
      <<: &cost
        type: [number, "null"]
        exclusiveMinimum: 0
        message: must be a number above 0.
      description: The cost of a false negative. 1 if only the other cost is given. With `model`, the costs replace the saved threshold.
    false_alarm_cost:
      <<: *cost
      description: The cost of a false positive. 1 if only the other cost is given.
    act_on:
      <<: *share
      description: The fraction of rows to flag as positive, such as 0.1. With costs, an upper limit.
    unlike_rows:
      description: If an important column of `predict` has drifted entirely from the training data, `stop` (the default), or `mark` the rows and continue.
      type: [string, "null"]
      enum: [stop, mark, null]
      message: must be "stop" or "mark".
    reasons:
      description: Number of top feature contributions per row in `predictions.csv`. By default none.
      type: [integer, "null"]
      minimum: 0
    onnx:
      description: Also write the model as `model.onnx`. It needs the extra `onnx`.
      type: [boolean, "null"]
properties:
  <<: *options
  name:
    <<: *name
    description: The study's directory under `studies/`. By default the file's stem and the target.
    type: [string, "null"]
  studies:
    description: Several studies, by name. An entry inherits nothing from the general settings of the same names.
    type: object
    propertyNames: *name
    additionalProperties:
      properties: *options
  study:
    description: How every study compares its methods.
    properties:
      test_share:
        description: Fraction of the rows that are held out to score the selected method.
        type: number
        minimum: 0.1
        maximum: 0.5
      folds:
        description: Number of cross-validation folds on the other rows; fewer if groups or times are few.
        type: integer
        minimum: 2
        maximum: 20
      repeats:
        description: Repeats of the cross-validation. Null is 1. With `time` there is only one.
        type: [integer, "null"]
        minimum: 1
        maximum: 100
      rows:
        description: Maximum number of rows for comparing methods; up to ten times as many for a rare class or event, or a long series. The final fits take all rows.
        type: integer
        minimum: 100
      methods:
        description: "The candidate methods: `ncl`, `ncl_evolved`, `network`, `bagging`, `adaboost`, `gasen` and `csen`. The baselines always run."
        minItems: 1
        uniqueItems: true
        items: {type: string}
      lams:
        description: Two or more fixed values of λ, for a chart of the error against λ.
        uniqueItems: true
        items: {type: number, maximum: 1}
      coverage:
        description: Nominal coverage of the prediction intervals. By default 0.9, or less if there are too few rows. With too few rows for an explicit value, the study fails.
        type: [number, "null"]
        minimum: 0.5
        maximum: 0.99
      jobs:
        description: Number of jobs among which the folds are distributed, as on a cluster. With 1, one job does all the training. Results do not depend on it.
        $ref: count
      networks:
        description: Settings for every method's networks, overriding the estimators' defaults.
        properties:
          hidden:
            description: The size of each hidden layer.
            type: [array, "null"]
            minItems: 1
            items: {type: integer, minimum: 1}
          epochs:
            description: Maximum number of passes over the training rows.
            type: [integer, "null"]
            minimum: 1
