"""The grader's checks: a pytest test for each function that a student writes."""
