"""What users pass in, read by the rules: each rule stands in one place."""
