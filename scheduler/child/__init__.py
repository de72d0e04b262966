"""All that runs beside torch, in the warm parent and its case processes.

It is loaded by path under a private name, by any interpreter that has torch. So it imports only
the standard library, torch, and by relative name its own modules and the schemas that need no
package.
"""
