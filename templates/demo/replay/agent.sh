# Stands in for an agent. As the worker, it copies in the edits recorded for this attempt and prints the recorded message.
# As the reviewer, it rejects work only if the runner found that its tests pass without it.
if [ "$RALPH_ROLE" != review ]; then
  recording="${0%/*}/$RALPH_STORY_ID.$RALPH_ATTEMPT"
  cp -R "$recording/files/." . && cat "$recording/message"
elif grep -q '^- passes_without_change'; then
  echo 'The test throws away what mean prints, and `sh tally mean 2 4 9` gives 7.'
  echo '<review>reject</review>'
else
  echo '<review>accept</review>'
fi
