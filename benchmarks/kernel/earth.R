# Fit each N.csv in a directory (columns: held_out, y, inputs) on the rows that are not held out.
# Write N.out: the fit time in seconds, then one prediction per held-out row.
suppressMessages(library(earth))
invisible(earth(Volume ~ ., data = trees, degree = 2))  # Warm-up.

for (path in Sys.glob(file.path(commandArgs(TRUE)[1], "*.csv"))) {
  rows <- as.matrix(read.csv(path))
  held_out <- rows[, 1] == 1
  x <- rows[!held_out, -(1:2), drop = FALSE]
  y <- rows[!held_out, 2]
  start <- Sys.time()
  model <- earth(x, y, degree = 2)
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  predicted <- if (any(held_out)) predict(model, rows[held_out, -(1:2), drop = FALSE])
  writeLines(format(c(seconds, predicted), digits = 15), sub("csv$", "out", path))
}
cat(format(packageVersion("earth")))
