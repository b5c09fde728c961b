"""From a statistic to a verdict, and from verdicts to the state of the gate."""
