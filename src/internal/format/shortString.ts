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
