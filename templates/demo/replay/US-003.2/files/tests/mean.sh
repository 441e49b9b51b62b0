expect "mean" 5 "$(sh tally mean 2 4 9)"
expect "mean of negatives" -3 "$(sh tally mean -2 -4)"
expect "mean of nothing" 2 "$(sh tally mean 2>/dev/null; echo $?)"
