"""Turn the verdicts of a pytest run into the documents that people read.

Nothing here decides a verdict. The work has four stages.

1. The pytest plugin gathers the results, whose types are in `run`. While the tests run, `exhibits`
   renders the figures and tables that a study draws itself. Afterwards, `method_exhibits` adds
   those that each experiment and each probe gets by default.
2. The *views* arrange those results, so that every document reads the same facts. `views` has one
   for each study, `claim_view` one for each claim, and `lock_view` says how they stand against the
   study's lock. `collection` arranges the results of several studies by model.
3. These modules put the views into words: `run_status` for the run as a whole; `abstract`,
   `findings` and `study_sentences` for a study's results; `amendments` for the changes to its
   registration; and `methods_paragraph` for how it was done.
4. These modules make the documents:

   - `terminal`: the summary at the end of pytest's output.
   - `document`: `results.html`, from the templates in `pages/`.
   - `exports`: every other file. It fills in `pages/summary.md`, and gets the rest from
     `results_json`, `csv_files`, `tables`, `figure_credits`, `methods_paragraph` and `paper`.
     `latex_tables`, `latex_wrapping` and `latex_characters` make the LaTeX fit and compile.

`outputs` writes the files to `reports/latest/`, and `frames` reads them back as DataFrames.

A registration can hold any text, and that text must stay text in every format. `escaping` has a
function for each format, and `rendering` sets up Jinja to use them.

Terms
-----
A *cohort* is a named group of models, and a *part* is one of the named cases that a claim covers,
such as a distance metric. A *cell* is one claim tested on one model, at one layer and for one part.
An *overall verdict* combines a claim's cells for one cohort and one part. A claim's *checks* are
its variants, which analyse it in another way, and its controls, which compare it with a null.

A study's *featured* claims are those whose results open its report. Each is shown as a *finding*,
which is a question with its answer, or in a *row* of a table that has a column for each model. A
claim that *must hold* is marked `must_hold`, and fails the run unless it is supported.

An *exhibit* is a figure or a table. The *source* is the publication that a study replicates, if
there is one. The *record* is the verdicts that the project expects, kept in `reports/verdicts/`.
"""
