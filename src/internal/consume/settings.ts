// Checks a consumer's options and fills in their defaults.
import { hostname } from "node:os"
import type * as Consumer from "../../Consumer.ts"
import * as Check from "../options.ts"

const MAX_PREFETCH = 65_535

export interface Settings {
  readonly concurrency: number
  readonly prefetch: number
  readonly timeout: number
  readonly drainTimeout: number
  readonly tag: string
  readonly isolateCrashes: boolean
}

/** `perSlot` is how many messages one slot of the concurrency needs at hand. */
export const settingsOf = (options: Consumer.Settings, perSlot: number): Settings => {
  const concurrency = Check.integer("concurrency", options.concurrency ?? 1, 1, MAX_PREFETCH)
  const prefetch = options.prefetch ?? Math.min(MAX_PREFETCH, concurrency * perSlot)
  return {
    concurrency,
    prefetch: Check.integer("prefetch", prefetch, 1, MAX_PREFETCH),
    timeout: Check.millis("timeout", options.timeout ?? Infinity, 1),
    drainTimeout: Check.millis("drainTimeout", options.drainTimeout ?? 20_000, 0),
    tag: Check.shortString("consumerTag", options.consumerTag || `${hostname()}:${process.pid}`),
    isolateCrashes: options.isolateCrashes ?? true
  }
}
