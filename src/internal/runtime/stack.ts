/** Errors capture no stack until `Error.stackTraceLimit` is set back to what this gives. */
export const withoutStack = (): number => {
  const limit = Error.stackTraceLimit
  Error.stackTraceLimit = 0
  return limit
}
