from ...flows.conftest import fit_model, make_flows, table  # noqa: F401
