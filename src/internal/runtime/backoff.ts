/** The wait before try number `attempt`, counted from 0: none, then `initial`, doubling up to `max`. */
export const backoff = (attempt: number, initial: number, max: number): number =>
  attempt === 0 ? 0 : Math.min(max, initial * 2 ** Math.min(attempt - 1, 64))
