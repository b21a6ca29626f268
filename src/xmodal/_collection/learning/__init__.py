"""`Collection.learn`: its examples, the checks of a model, and the choice between models."""
