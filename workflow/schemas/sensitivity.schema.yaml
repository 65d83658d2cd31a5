properties:
  sensitivity:
    description: One-at-a-time sensitivity analysis of the verdicts (`docs/verdicts.md`).
    properties:
      flows:
        description: The variations under which the first paper's claims are tested.
        $ref: names
      selection:
        description: The variations under which the second paper's claims are tested.
        $ref: names
      budget:
        description: Reduced settings, shared by the variations and by their baseline.
        properties:
          flows: &flows
            description: Overrides the settings under `flows`.
            type: object
          selection: &selection
            description: Overrides the settings under `selection`.
            type: object
          claims: &claims
            description: Overrides the settings under `claims`.
            type: object
      variations:
        description: Each variation, by name. It applies on top of the budget. A method that it omits from `selection.methods` keeps the baseline's trials.
        properties: {}
        propertyNames:
          pattern: ^(?!baseline$)\w+$
          message: a name may contain only letters, digits and `_`, and may not be `baseline`.
        additionalProperties:
          required: [change]
          properties:
            change:
              description: A description of the change, for the report.
              type: string
              minLength: 1
            literal:
              description: >-
                Whether it reads the paper's text literally. If such a variation reverses a
                verdict, the verdict's caveat says so.
              type: boolean
            flows: *flows
            selection: *selection
            claims: *claims
