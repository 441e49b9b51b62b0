echo "$(($(sh tally sum "$@") / 2))"
