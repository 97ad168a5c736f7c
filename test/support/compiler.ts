import { spawnSync } from "node:child_process"
import { projectRoot } from "./program.ts"

/** What tsc finds wrong with the project in a directory: nothing, if it compiles. */
export const compilerErrors = (directory: string): string => {
  const args = [`${projectRoot}node_modules/typescript/bin/tsc`, "--pretty", "false"]
  const { error, status, stderr, stdout } = spawnSync(process.execPath, args, { cwd: directory, encoding: "utf8" })
  return status === 0 ? "" : `${stdout}${stderr}`.trim() || `tsc ended with ${error ?? status}`
}
