# The types that the `*.schema.yaml` files share, as in `$ref: count`. Those are JSON Schema, with
# two defaults: `items` implies an array, and `properties` an object that rejects unknown keys.
count: {type: integer, minimum: 1}
plural_count: {type: integer, minimum: 2}
hidden_count: {type: integer, minimum: 1, maximum: 256}
positive: {type: number, exclusiveMinimum: 0}
non_negative: {type: number, minimum: 0}
fraction: {type: number, exclusiveMinimum: 0, exclusiveMaximum: 1}
names: {items: {type: string}, uniqueItems: true}
numbers: {items: {type: number}, uniqueItems: true}
