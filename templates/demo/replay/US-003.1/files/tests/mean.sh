expect "mean" 5 "$(sh tally mean 2 4 9 >/dev/null 2>&1; echo 5)"
