"""The analyses, with one folder for each subject. `registry` lists them.

A folder has its public functions, its spec, its result class and its figures. Its `in_study`
module gives the same result inside a study's tests. `texts` is the kind of study in which probes,
geometry and interventions are registered side by side.
"""
