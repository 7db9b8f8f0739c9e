# MCMCglmm on a calving workload: Rscript mcmcglmm.R FOLDER SECONDS
#
# It has neither a t link nor scalings, so every workload gets the plain threshold model, which can only flatter it.
# It runs with parameter expansion for about SECONDS. Its ESS is taken as the number of cycles where they are too few
# to estimate it, which flatters it too.
suppressMessages(library(MCMCglmm))
arguments <- commandArgs(trailingOnly = TRUE)
records <- read.csv(file.path(arguments[1], "data.csv"), stringsAsFactors = TRUE)
bulls <- read.csv(file.path(arguments[1], "pedigree.csv"), na.strings = "")

# Each bull gets a dam of his own, who carries his maternal grandsire. The dams are then integrated out.
dams <- paste("dam of", bulls$id)
pedigree <- data.frame(id = c(rbind(dams, bulls$id)), dam = c(rbind(NA, dams)), sire = c(rbind(bulls$mgs, bulls$sire)))
full <- inverseA(pedigree)$Ainv
dimnames(full) <- rep(list(rownames(full)), 2)
ties <- full[bulls$id, dams]
inverse <- as(full[bulls$id, bulls$id] - ties %*% Diagonal(x = 1 / diag(full[dams, dams])) %*% t(ties), "generalMatrix")
dimnames(inverse) <- list(bulls$id, NULL)
records$sire <- factor(records$sire, bulls$id)
records$mgs <- factor(records$mgs, bulls$id)
records$ease <- factor(records$ease)

expanded <- function(p) list(V = diag(p), nu = p + 1, alpha.mu = rep(0, p), alpha.V = diag(p))
run <- function(cycles) {
  seconds <- system.time(fit <- MCMCglmm(
    ease ~ sex * age, ~ hys + str(sire + mgs), family = "threshold", data = records,
    ginverse = list(sire = inverse, mgs = inverse), nitt = cycles, burnin = cycles %/% 5, thin = 1, verbose = FALSE,
    prior = list(R = list(V = 1, fix = 1), G = list(expanded(1), expanded(2)))
  ))[["elapsed"]]
  list(fit = fit, seconds = seconds)
}
set.seed(1)
setup <- run(1)$seconds
per_cycle <- max((run(3)$seconds - setup) / 2, 1e-2)
cycles <- max(10, round(as.numeric(arguments[2]) / per_cycle))
timed <- run(cycles)
draws <- cbind(timed$fit$VCV[, colnames(timed$fit$VCV) != "units"], timed$fit$CP)
ess <- if (nrow(draws) < 200) c(all = nrow(draws)) else effectiveSize(draws)
cat(sprintf(
  '{"ess": %f, "seconds": %f, "cycles": %d, "slowest": "%s"}\n',
  min(ess), (timed$seconds - setup) * nrow(draws) / cycles, nrow(draws), names(which.min(ess))
))
