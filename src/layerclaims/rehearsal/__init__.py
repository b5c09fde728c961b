"""Running a study's tests on placebos and planted effects, to see what its claims can show."""
