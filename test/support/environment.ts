import { Cause, ConfigProvider, Effect } from "effect"
import { inspect } from "node:util"

/** Runs an effect with these variables as its whole environment. */
export const withEnvironment = (variables: Record<string, string | undefined>) =>
  Effect.provideService(ConfigProvider.ConfigProvider, ConfigProvider.fromEnvRecord(variables))

/** A value in each form in which a program might print it, as one text to search for a secret. */
export const everyPrintOf = (value: unknown): string =>
  [
    String(value),
    inspect(value, { depth: 20 }),
    inspect(value, { depth: 20, showHidden: true, customInspect: false }),
    JSON.stringify(value),
    Cause.pretty(Cause.fail(value))
  ].join("\n")
