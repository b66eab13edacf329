"""A desktop's notification service, which prints each notification and closes it at once."""

import dbus.service
from dbus.mainloop.glib import DBusGMainLoop
from gi.repository import GLib

NAME = "org.freedesktop.Notifications"


class Notifications(dbus.service.Object):
    @dbus.service.method(NAME, out_signature="ssss")
    def GetServerInformation(self):
        return "interop", "sovr", "1", "1.2"

    @dbus.service.method(NAME, out_signature="as")
    def GetCapabilities(self):
        return ["actions", "body"]

    @dbus.service.method(NAME, in_signature="susssasa{sv}i", out_signature="u")
    def Notify(self, _app, _replaces, _icon, title, body, _actions, _hints, _timeout):
        print(title, body, sep="\n", flush=True)
        GLib.idle_add(self.NotificationClosed, 1, 2)
        return 1

    @dbus.service.signal(NAME, signature="uu")
    def NotificationClosed(self, number, reason):
        pass


bus = dbus.SessionBus(mainloop=DBusGMainLoop())
service = Notifications(dbus.service.BusName(NAME, bus), "/org/freedesktop/Notifications")
GLib.MainLoop().run()
