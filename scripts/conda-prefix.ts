// Prints the directory that holds a conda-forge package such as nodejs=24, fetching it on first use.
import { fromCondaForge } from "./system/install.ts"

const spec = process.argv[2]
if (spec === undefined) throw new Error("Usage: conda-prefix.ts PACKAGE=VERSION")
console.log(await fromCondaForge(spec))
