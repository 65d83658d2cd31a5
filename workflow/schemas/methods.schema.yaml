properties:
  methods:
    description: Your own methods, each as a name and `"module:name"`, which are added to every comparison. See [Your own method](../docs/own-method.md).
    type: [object]  # as a list, so that the settings page gives it a row and no section
    propertyNames:
      pattern: "^[A-Za-z][A-Za-z0-9_-]*$"
      not: {enum: [dataset, source, repeat]}  # other columns of the tables that have one per method
      message: a name starts with a letter, and contains only letters, digits, `_` and `-`. It cannot be dataset, source or repeat.
    patternProperties:
      "":
        type: string
        pattern: "^\\w+(\\.\\w+)*:\\w+(\\.\\w+)*$"
        message: must be "module:name", such as "my_methods:best_half" for a function in my_methods.py.
  reference:
    description: The reference method of paired comparisons, built-in or your own.
    type: string
