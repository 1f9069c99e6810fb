"""How to start a keychain on Linux: `dbus-run-session -- sh -c UNLOCK gnome-keyring-daemon`.

The script prints the address of the bus, and ends the keychain when its input closes.
"""

BUS = "DBUS_SESSION_BUS_ADDRESS"
UNLOCK = """printf password | "$0" --foreground --unlock --components=secrets >/dev/null &
until dbus-send --session --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetNameOwner \
  string:org.freedesktop.secrets >/dev/null 2>&1; do sleep 0.05; done
echo "$DBUS_SESSION_BUS_ADDRESS"; read _; kill $!"""
