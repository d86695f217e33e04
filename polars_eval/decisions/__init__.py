"""The verbs that decide something: a threshold, a model, a weak segment, a release."""
