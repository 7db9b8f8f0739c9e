# Writes mastitis_counts.json: Rscript mastitis_counts.R FOLDER > mastitis_counts.json
# FOLDER holds the mastitis data of Vazquez and others (2010), from the R package pedigreemm.
suppressMessages(library(MCMCglmm))
read <- function(name) read.csv(file.path(commandArgs(TRUE)[1], name), colClasses = c(sire = "character"), na.strings = "")
records <- read("data.csv")
inverse <- inverseA(data.frame(lapply(read("pedigree.csv")[c("id", "dam", "sire")], as.character)))$Ainv
records <- transform(records, sire = factor(sire, rownames(inverse)), herd = factor(herd))

prior <- list(V = 0.2, nu = 4)
set.seed(1)
fit <- MCMCglmm(
  NCM ~ 1, ~ sire + herd, family = "poisson", data = records, ginverse = list(sire = inverse),
  prior = list(B = list(mu = log(mean(records$NCM)), V = 25), R = prior, G = list(prior, prior)),
  nitt = 105000, burnin = 5000, thin = 10, verbose = FALSE
)
error <- function(x) sd(x) / sqrt(effectiveSize(x))
entry <- function(name, x) {
  sprintf(
    '  "%s": {"mean": %.5f, "sd": %.5f, "mcse_mean": %.5f, "mcse_sd": %.5f}',
    name, mean(x), sd(x), error(x), error((x - mean(x))^2) / (2 * sd(x))
  )
}
entries <- mapply(entry, c("sire", "herd", "residual", "intercept"), data.frame(fit$VCV, fit$Sol))
cat("{\n", paste(entries, collapse = ",\n"), "\n}\n", sep = "")
