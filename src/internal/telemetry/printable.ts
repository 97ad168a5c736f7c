// Control characters, line separators and the marks that reorder text.
const UNPRINTABLE = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu

const PLAIN = /^[ -~]*$/

const escape = (character: string): string =>
  character === "\n" ? "\\n" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`

/** At most `length` UTF-16 units, the last of them an ellipsis if the text was cut, and never half a character. */
export const shorten = (text: string, length: number): string =>
  text.length <= length ? text : `${text.slice(0, length - 1).replace(/[\ud800-\udbff]$/, "")}…`

/** Someone else's text as one line that cannot forge a log entry or steer a terminal. */
export const printable = (text: string, length: number = 2000): string =>
  text.length <= length && PLAIN.test(text) ? text : shorten(text, length).replace(UNPRINTABLE, escape)
