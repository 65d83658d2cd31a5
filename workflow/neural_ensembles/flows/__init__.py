"""`FlowRegressor`: a model of flows between regions."""
