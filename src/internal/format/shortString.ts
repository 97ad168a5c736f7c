/**
 * Writes text of at most 255 bytes behind its one-byte length, and gives its end. For the short ASCII that ids and
 * names are, a loop beats the call into Node.
 */
export const writeShortString = (target: Buffer, at: number, text: string): number => {
  let size = 0
  for (let code; size < text.length && (code = text.charCodeAt(size)) < 128; size++) target[at + 1 + size] = code
  if (size < text.length) size = target.write(text, at + 1)
  target[at] = size
  return at + 1 + size
}

/** Reads text behind its one-byte length. Where that is the ASCII text `likely`, no new string is made. */
export const readShortString = (bytes: Buffer, at: number, likely: string): string => {
  const size = bytes.readUInt8(at)
  let same = 0
  if (size === likely.length) {
    for (let code; same < size && (code = likely.charCodeAt(same)) < 128 && code === bytes[at + 1 + same];) same++
    if (same === size) return likely
  }
  return bytes.toString("utf8", at + 1, at + 1 + size)
}
