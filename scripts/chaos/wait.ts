import { setTimeout as sleep } from "node:timers/promises"

/** Polls until the condition holds, or the time is up, and says which. A condition that rejects does not hold. */
export const waitFor = async (condition: () => boolean | Promise<boolean>, millis: number): Promise<boolean> => {
  const deadline = performance.now() + millis
  while (!(await Promise.resolve(condition()).catch(() => false))) {
    if (performance.now() > deadline) return false
    await sleep(25)
  }
  return true
}

/** Whether the promise was fulfilled in time. */
export const within = (promise: Promise<unknown>, millis: number): Promise<boolean> =>
  Promise.race([promise.then(() => true), sleep(millis, false, { ref: false })])
