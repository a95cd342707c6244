"""The paper's figures and claims, as data over `simulate`."""
