// A body may be sent long after it was made, and again as a retry, so a user's codec never shares bytes with it. The
// library's own codec functions neither keep nor change a body, and are listed here to be spared the copy.
const functions = new WeakSet<object>()

export const trusted = <F extends object>(convert: F): F => {
  functions.add(convert)
  return convert
}

export const isTrusted = (convert: object): boolean => functions.has(convert)
