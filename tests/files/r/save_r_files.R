# Writes the R files that test_statistics_files.py reads: Rscript save_r_files.R. Needs haven, data.table and bit64.
steps <- data.frame(id = rep(c("ann", "bob"), each = 3), day = rep(1:3, 2), y = c(1.5, NA, 3, 4, 5, 6))

kinds <- steps
kinds$counter <- 1:6
kinds$whole <- c(1L, NA, 3L, 4L, 5L, 6L)
kinds$flag <- c(TRUE, NA, FALSE, TRUE, TRUE, TRUE)
kinds$deferred <- as.character(c(100000L, NA, 3L, 4L, 5L, 6L))
kinds$sorted <- sort(c(6, 5, 4, 3, 2, 1))
kinds$factor <- factor(c("work", NA, "home", "home", "work", "work"))
kinds$numerals <- factor(c(10, 0, 10, 0, 0, 0))
kinds$scaled <- scale(c(1, 2, 3, 4, 5, 6), 0, 2)
kinds$date <- as.Date("2025-01-31") + c(0, NA, 2:5)
kinds$moment <- as.POSIXct("2025-01-31 08:30:00", tz = "Asia/Tokyo") + c(0, NA, 2:5)
kinds$parts <- strptime(c("2025-01-31 08:30:15", NA, rep("2025-02-01 00:00:00", 4)), "%F %T", tz = "UTC")
kinds$clock <- hms::hms(hours = c(8.5, NA, 1:4))
kinds$long <- bit64::as.integer64(c("9007199254740993", NA, "1", "2", "3", "4"))
kinds$coded <- haven::labelled_spss(c(2, 9, 1, -5, 1, 1), c(prompt = 2, none = 1), na_values = 9, na_range = c(-9, -1), label = "Message")
kinds$latin <- iconv(c("caf\u00e9", NA, "a", "b", "c", "d"), "UTF-8", "latin1")
kinds$listed <- list(1:2, NULL, "a", list(1), sum, globalenv())
kinds$raw <- as.raw(1:6)
kinds$blobs <- lapply(1:6, function(n) structure(as.raw(1:n), class = "blob"))
kinds$matrix <- matrix(1:12, 6)
kinds$inner <- data.frame(a = 1:6, b = 1:6)
kinds$complex <- complex(real = 1:6, imaginary = 1)
saveRDS(kinds, "kinds.rds")

# UTF-8 bytes that R takes for the system's own encoding. The test changes that to CP1252.
native <- steps
native$note <- vapply(rep("\u201dcaf\u00e9\u201d", 6), function(text) rawToChar(charToRaw(text)), "", USE.NAMES = FALSE)
saveRDS(native, "native.rds", compress = FALSE)

people <- data.frame(id = c("ann", "bob"), age = c(30, 40), row.names = c("a", "b"))
log <- data.table::as.data.table(steps)
model <- lm(y ~ day, steps)
average <- mean
double <- function(x) 2 * x
sites <- list(north = data.frame(site = 1, n = 2), south = data.frame(site = 2, n = 3))
save(people, log, model, average, double, sites, file = "workspace.RData", compress = "xz")
saveRDS(1:3, "vector.rds", version = 2)
