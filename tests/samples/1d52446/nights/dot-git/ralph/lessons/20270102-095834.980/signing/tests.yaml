- task: Write a memo
  verify: grep -q signed case-1.txt
