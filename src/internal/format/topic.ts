// How a topic exchange matches a routing key.
const wordsOf = (key: string): Array<string> => (key === "" ? [] : key.split("."))

/** `*` stands for one word, and `#` for any number of them. */
export const matchesTopic = (pattern: string, key: string): boolean => {
  const words = wordsOf(key)
  // reached[n]: the pattern so far matches the first n words. Backtracking would be exponential in the number of #.
  let reached = [true, ...words.map(() => false)]
  for (const part of wordsOf(pattern)) {
    const first = reached.indexOf(true)
    if (first === -1) return false
    reached = reached.map((_, n, before) =>
      part === "#" ? n >= first : before[n - 1] === true && (part === "*" || part === words[n - 1])
    )
  }
  return reached[words.length] === true
}
